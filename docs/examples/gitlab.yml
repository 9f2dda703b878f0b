fix-the-tests:
  image: $CI_REGISTRY_IMAGE/agent # yours: it has paddock, git and opencode
  script:
    # exec, so that a cancelled job's SIGTERM reaches paddock.
    - >
      exec paddock --throwaway --patch fix.patch --report report.json --max-duration 20m
      opencode run --auto "fix the tests"
  artifacts:
    when: always
    paths: [fix.patch, report.json]
