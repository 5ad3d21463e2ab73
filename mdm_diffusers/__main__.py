"""`python -m mdm_diffusers`, which `accelerate launch -m` can start."""

from mdm_diffusers.cli.main import main

if __name__ == "__main__":
    main()
