//! The shared-memory transport as `libweft_plugin_shm.so`.

weft_abi::export!(static weft_shm::DESCRIPTOR);
