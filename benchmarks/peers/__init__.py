"""The programs that stilltrue is compared with. Each runs in its own process and environment."""
