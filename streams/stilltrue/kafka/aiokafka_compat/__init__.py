"""Every fix to aiokafka, every use of its private names, and the requests that it lacks.

Review this package when aiokafka is upgraded: tests/worker/test_aiokafka_compat.py says which of
the private names have gone. It changes nothing in aiokafka itself.
"""
