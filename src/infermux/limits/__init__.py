"""When a request may be sent: the caller's limits, the server's stated ones, and a guess at those it keeps hidden."""
