"""Hydra configuration, installed as `octdl.conf`."""
