"""What doctor checks, and setup before its first change."""
