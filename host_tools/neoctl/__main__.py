from neoctl.main import main

main()
