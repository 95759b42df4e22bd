from infermux.cli import main

main()
