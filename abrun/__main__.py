from abrun.cli import main

main()
