"""HTTP behind one small interface, and the framing of streams.

A transport moves bytes. It follows no redirect, keeps no cookie, decompresses nothing and knows no key. Each HTTP
library is imported only by its own module, on first use.
"""
