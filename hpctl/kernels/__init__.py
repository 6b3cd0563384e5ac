"""The arithmetic that takes the time, each fast form beside the reference that defines it."""
