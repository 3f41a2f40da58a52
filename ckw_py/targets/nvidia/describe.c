// As cuda.describe, for the C launcher.

//: describe
static ckw_status ckw_describe_nvidia(ckw_device *device, int driver, ckw_error *error) {
    cl_uint major = 0, minor = 0;
    CKW_CL(clGetDeviceInfo(device->id, 0x4000 /* COMPUTE_CAPABILITY_MAJOR_NV */, CKW_INTO(major)));
    CKW_CL(clGetDeviceInfo(device->id, 0x4001 /* COMPUTE_CAPABILITY_MINOR_NV */, CKW_INTO(minor)));
    device->cuda_arch = (int)(10 * major + minor);
    device->tma = driver >= $tma_driver;
    if (device->cuda_arch == $hopper) device->local_bytes = $hopper_local_bytes;
    return CKW_OK;
}
