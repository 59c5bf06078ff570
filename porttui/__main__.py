from porttui.cli import main

main()
