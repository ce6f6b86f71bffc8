"""The commands that bring data in: from a file, a folder or a database."""
