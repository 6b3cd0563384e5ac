"""The release audit: may this leave the registry?"""
