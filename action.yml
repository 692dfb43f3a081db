name: gpusan
description: Checks a Rust project's CUDA kernels for memory errors, races and leaks, with or without a GPU
branding:
  icon: check-circle
  color: green

inputs:
  args:
    description: >-
      What follows `cargo gpusan`. Spaces and line ends part the words, and quotes and backslashes
      join them. Nothing is expanded or run by a shell.
    default: test --workspace --require-launch --timeout 10m
  working-directory:
    description: The folder to run it in
    default: .

runs:
  using: composite
  steps:
    # A branch or tag can move, so the command is known by its sources and the system that it links to.
    - name: Identify the command
      id: command
      shell: bash
      working-directory: ${{ github.action_path }}
      run: |
        if [ "$RUNNER_OS" != Linux ]; then
          echo "::error::gpusan needs a Linux runner"
          exit 1
        fi
        sources=$(find Cargo.toml Cargo.lock cargo-gpusan gpusan* -type f -exec sha256sum {} + | LC_ALL=C sort)
        hash=$(sha256sum <<<"$sources $(getconf GNU_LIBC_VERSION)")
        {
          echo "key=$RUNNER_ARCH-${hash:0:32}"
          echo "root=$RUNNER_TEMP/gpusan"
          echo "cache=${XDG_CACHE_HOME:-$HOME/.cache}/gpusan"
        } >>"$GITHUB_OUTPUT"
        echo "$RUNNER_TEMP/gpusan/bin" >>"$GITHUB_PATH"

    # Restoring and saving are apart because actions/cache saves nothing when a test fails.
    - name: Restore the command
      id: restore-command
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.command.outputs.root }}
        key: gpusan-command-${{ steps.command.outputs.key }}

    - name: Build the command
      if: ${{ steps.restore-command.outputs.cache-hit != 'true' }}
      shell: bash
      # Here the project's rust-toolchain.toml and .cargo/config.toml do not apply.
      working-directory: ${{ github.action_path }}
      env:
        CARGO_INSTALL_ROOT: ${{ steps.command.outputs.root }}
        CARGO_TARGET_DIR: ${{ runner.temp }}/gpusan-build
      run: |
        # The job's flags are for its own project, and may tie the command to this runner's processor.
        unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS CARGO_BUILD_TARGET
        cargo install --locked --force --path cargo-gpusan

    - name: Save the command
      if: ${{ steps.restore-command.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.command.outputs.root }}
        key: ${{ steps.restore-command.outputs.cache-primary-key }}

    - name: Restore the CUDA compiler and compiled kernels
      id: restore-kernels
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.command.outputs.cache }}
        key: gpusan-kernels-${{ steps.command.outputs.key }}-${{ hashFiles('**/Cargo.lock', '**/*.cu', '**/*.cuh') }}
        restore-keys: gpusan-kernels-${{ steps.command.outputs.key }}-

    - name: Fetch the CUDA compiler, unless there is one
      id: setup
      shell: bash
      run: cargo-gpusan setup

    - name: Run gpusan
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_ARGS: ${{ inputs.args }}
      run: |
        # xargs splits words by their quotes and expands nothing.
        if ! xargs --no-run-if-empty printf '%s\0' <<<"$INPUT_ARGS" >"$RUNNER_TEMP/gpusan-args"; then
          echo "::error::the args of gpusan have a quote that is not closed"
          exit 2
        fi
        mapfile -d '' args <"$RUNNER_TEMP/gpusan-args"
        if [ "${#args[@]}" = 0 ]; then
          echo "::error::the args of gpusan are empty; give 'test', or 'setup' only to install it"
          exit 2
        fi
        unset INPUT_ARGS
        cargo-gpusan "${args[@]}"

    - name: Save the CUDA compiler and compiled kernels
      if: ${{ !cancelled() && steps.setup.outcome == 'success' && steps.restore-kernels.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.command.outputs.cache }}
        key: ${{ steps.restore-kernels.outputs.cache-primary-key }}
