from jaxrl.cli import main

main()
