"""The `mdm` command. Heavy libraries are imported only after the arguments are parsed."""
