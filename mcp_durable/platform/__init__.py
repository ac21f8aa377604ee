"""What the operating system does for us: files, locks and processes. It knows nothing of calls or catalogs."""
