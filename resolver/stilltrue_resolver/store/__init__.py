"""Rows and commits behind one interface. A store knows no rule."""
