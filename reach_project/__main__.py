from reach_project.cli import main

main()
