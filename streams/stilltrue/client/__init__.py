"""What users import. It is written once, as coroutines; `blocking` lends it to plain code."""
