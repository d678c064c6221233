"""The one write path: staging in a journal, the transaction, and recovery after a crash."""
