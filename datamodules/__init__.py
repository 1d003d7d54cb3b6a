"""Files in, typed batches out. Nothing here knows about methods, and only `module` imports Lightning."""
