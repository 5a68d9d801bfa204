"""The command line: parse, call one operation, render. Nothing else prints or exits."""
