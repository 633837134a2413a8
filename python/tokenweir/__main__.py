from tokenweir.cli import main

main(prog_name="tokenweir")
