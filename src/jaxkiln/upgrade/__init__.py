"""Moving a profile, its lock and its patches to another ref. Start reading at run.py."""
