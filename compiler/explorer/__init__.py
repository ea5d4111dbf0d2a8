"""`tc-compile --explore`: one page that shows what the compiler made of a program."""
