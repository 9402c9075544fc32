/^sdist = /d
/^wheels = \[/,/^\]/d
/^\[package\.metadata/,/^$/d
s/registry = "[^"]*"/registry = "pypi"/
