from launchtree.cli._main import main

main()
