"""The LightningModule, its callbacks, and the Trainer that octdl's own fits use."""
