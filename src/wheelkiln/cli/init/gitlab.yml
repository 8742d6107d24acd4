# What runs is decided by [tool.wheelkiln] in pyproject.toml. Make TWINE_PASSWORD a protected variable.
wheelkiln:
  stage: <STAGE>
  image: python:3.12-bookworm
  timeout: 6h
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      interruptible: true
    - if: $CI_COMMIT_REF_PROTECTED == "true" || $CI_COMMIT_TAG
  variables:
    SOURCE: <SOURCE>
    GIT_DEPTH: "0"
    GIT_SUBMODULE_STRATEGY: recursive
    WHEELKILN_CACHE: $CI_PROJECT_DIR/.wheelkiln-cache
  cache:
    key: wheelkiln
    paths:
      - .wheelkiln-cache/compile
    when: always
  script:
    <LFS_STEP>
    - pip install "$SOURCE"
    # A runner may allow less than the timeout above, and a job that times out saves no cache.
    - nox -s <SESSION> -- --deadline "$((${CI_JOB_TIMEOUT:-3600} * 9 / 10))s"
  artifacts:
    when: always
    paths:
      - wheelhouse
      - .wheelkiln
    reports:
      junit: .wheelkiln/junit.xml
