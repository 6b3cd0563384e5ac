"""The guards: which reports are flagged for a registrar, and so never autocoded."""
