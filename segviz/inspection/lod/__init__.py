"""Level of detail: several scenes shown as one, either survey tiles or consecutive scans."""
