"""`tc-compile --explore`: one page that shows what the compiler made of a program.

`report` watches the pipeline and asks the other modules for each view's data. `page` packs that
with the script and the styles of the folder `browser`, which draw it.
"""
