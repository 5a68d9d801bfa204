#compdef tpuctl

_tpuctl_completion() {
  eval $(env _TYPER_COMPLETE_ARGS="${words[1,$CURRENT]}" _TPUCTL_COMPLETE=complete_zsh tpuctl)
}

compdef _tpuctl_completion tpuctl
