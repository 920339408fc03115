"""The default method: heads on the patches of a frozen backbone, planned from the scans."""
