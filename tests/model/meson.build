# The result does not depend on the build.
test('model', python, args: files('model_test.py'), suite: 'project', timeout: 300)
