from ptxsim.cli import main

main(prog_name="ptxsim")
