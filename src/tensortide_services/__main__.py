from tensortide_services.cli.app import main

main()
