/** What the operator gave can't be used. Nothing has been changed. */
export class DoctorInputError extends Error {
  override readonly name = 'DoctorInputError';
  readonly code = 'BadUsage';
}
