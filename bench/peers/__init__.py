"""The programs that qfuse is timed beside."""
