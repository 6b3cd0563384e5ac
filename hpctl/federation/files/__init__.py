"""The transport by files: offers, the signed chain, and the file that is handed on."""
