from nsysan._cli.app import main

main()
