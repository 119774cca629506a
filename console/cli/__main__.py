from jobdeck.console.cli.main import main

main()
