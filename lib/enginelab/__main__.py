from enginelab.cli import main

main()
