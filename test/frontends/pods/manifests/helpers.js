import { ManifestError } from '../../../../dist/frontends/pods/manifests/errors.js';
import { parseManifest } from '../../../../dist/frontends/pods/manifests/text/manifest-text.js';

export const parse = (text) => parseManifest(Buffer.from(text), 'in.yaml');

export const podWith = (spec, metadata = {}) => ({
  kind: 'Pod',
  metadata: { name: 'web', ...metadata },
  spec,
});

/** The ManifestError that `action` throws. Anything else fails the test. */
export function refusal(action) {
  try {
    action();
  } catch (error) {
    if (error instanceof ManifestError) return error;
    throw error;
  }
  throw new Error('the input was accepted');
}
