from maxpost.cli import main

main()
