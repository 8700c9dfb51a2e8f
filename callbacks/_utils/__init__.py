"""What all parts share: keys, triggers, modes, warnings, files and the process's end."""
