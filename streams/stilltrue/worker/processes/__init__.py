"""`stilltrue worker --processes N`: a supervisor, and the worker processes that it runs."""
