"""Writing with no fit loop, at keys and steps that the caller gives."""
