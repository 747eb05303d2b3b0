"""The one list of the reasons why a guest would not start. It is pure."""
