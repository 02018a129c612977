from refexp.cli import main

main()
