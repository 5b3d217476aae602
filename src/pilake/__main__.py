from pilake.cli import main

main()
