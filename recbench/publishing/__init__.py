"""From records to a published directory, and checking one."""
